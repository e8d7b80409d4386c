apiVersion: v2
name: fedwarden
description: Keeps poisoned clients out of a federated model, keeps honest ones in, and says why.
version: 0.1.0
appVersion: 0.1.0
kubeVersion: ">=1.30.0-0"
