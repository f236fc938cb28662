"""CSV and TSV: dialect detection, and a reader that streams blocks through Polars."""
