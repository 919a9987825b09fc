"""Present records: as blocks of text and tables, as an HTML page, as Markdown and as JUnit XML."""
