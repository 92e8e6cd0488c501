# yaml-language-server: $schema=../schema/scenario.json
# For the one-node cluster of `cargo xtask cluster up`. Its pods are real, and its engine is the simulator.
Scenario: sandbox-smoke
Tests:
  - name: sandbox
    provider: null
    engine:
      type: simulator
      manifest: testdata/deployments/sandbox/simulator.yaml
    benchmark: testdata/benchmarks/sandbox.yaml
