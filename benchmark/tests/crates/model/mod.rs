mod grade;
mod metric;
mod names;
mod records_file;
mod redact;
mod table;
