# llm-d pins what a release installs in this file, in both of these spellings.
export GAIE_VERSION=v1.5.0
export ROUTER_CHART_VERSION=${ROUTER_CHART_VERSION:-v0.9.0}
