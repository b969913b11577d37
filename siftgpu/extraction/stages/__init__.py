"""The stages of extraction. Each records its dispatches; `pipeline` chains them."""
