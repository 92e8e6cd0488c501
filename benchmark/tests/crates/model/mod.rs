mod grade;
mod metric;
mod names;
