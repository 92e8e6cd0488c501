mod parquet;
mod results;
mod simulation;
mod support;
mod timeslices;
mod verdict;
mod vllm;
