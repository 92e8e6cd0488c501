mod settings;
mod stores;
mod upload;
