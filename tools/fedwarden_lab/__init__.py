"""The lab: attacks, baseline defences, a simulator of federations, and its reports."""
