mod records_file;
mod redact;
mod table;
