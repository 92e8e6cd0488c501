mod metric;
mod records_file;
mod table;
