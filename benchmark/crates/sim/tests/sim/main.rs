mod routing;
mod timing;
