# A Gateway for tools, and for a Chroma store whose records it signs.
image: { repository: registry.example/toolgate }
filter:
  image: { repository: registry.example/toolgate-filter }
existingSecret: toolgate
envoyGateway:
  enabled: true
  gatewayClassName: eg
policy:
  rules:
    - { host: chroma.example, protocol: chroma }
