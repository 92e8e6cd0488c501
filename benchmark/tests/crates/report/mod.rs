mod figures;
mod fixture;
mod pages;
mod tables;
