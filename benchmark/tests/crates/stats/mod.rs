mod parquet;
mod results;
mod simulation;
mod support;
mod timeslices;
mod traffic;
mod verdict;
mod vllm;
