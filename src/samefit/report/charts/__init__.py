"""Build the report's charts, as Vega-Lite specifications."""
