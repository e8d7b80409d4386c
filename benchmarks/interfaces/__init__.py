"""Every command and documented call, on small and large inputs, beside a peer or a floor."""
