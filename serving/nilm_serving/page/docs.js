// Highlighting an example's thousands of samples would stall the page.
SwaggerUIBundle({ url: "openapi.json", dom_id: "#reference", validatorUrl: null, syntaxHighlight: false });
