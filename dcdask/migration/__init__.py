"""Moving in from other tools: weaver's data configs and DeepJetCore's collections."""
