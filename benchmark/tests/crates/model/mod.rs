mod agent;
mod gpu_page;
mod gpu_time;
mod grade;
mod metric;
mod names;
mod page;
mod progress;
