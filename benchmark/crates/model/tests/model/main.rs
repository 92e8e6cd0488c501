mod records_file;
mod table;
