"""The search for backdoor triggers, which the policy and `fedwarden scan` share."""
