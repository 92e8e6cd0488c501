mod settings;
mod upload;
