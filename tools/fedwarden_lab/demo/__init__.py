"""`fedwarden demo`: one poisoned federation, run over gRPC with the defence and without."""
