mod records_file;
