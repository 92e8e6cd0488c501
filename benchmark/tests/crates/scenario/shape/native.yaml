kind: native
vllmArgs: {model: m}
