apiVersion: v2
name: aibrix
description: A stand-in with the names of AIBrix's chart
version: 0.5.0
