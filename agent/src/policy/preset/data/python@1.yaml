parts: []
