"""Tables with a row for each thing: from a database, a workbook, files or DataFrames."""
