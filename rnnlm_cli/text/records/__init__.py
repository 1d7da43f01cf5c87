"""Files of records: JSON, tables and Parquet, and the field that holds their text."""
