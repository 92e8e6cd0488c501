apiVersion: v2
name: llm-d-router-standalone
description: A stand-in with the names of llm-d's router chart
version: v0.9.0
