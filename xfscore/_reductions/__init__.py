"""The passes over X. Each reduction owns its fields, merge, check and portable form."""
