"""A stored run and its history, as an HTML page, a Markdown summary or JUnit XML."""
