"""The parts of table parsing that CSV files, Parquet files and DataFrames share."""
