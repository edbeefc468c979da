{{- if .Values.networkPolicy.enabled }}
# Whoever can write to Redis can lift a pause or a budget. Other systems enqueue through the API.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  {{- include "deadhead.metadata" (list . "") | nindent 2 }}
spec:
  podSelector:
    matchLabels:
      {{- include "deadhead.selector" (list . "") | nindent 6 }}
  policyTypes: [Ingress]
  ingress:
    - ports: [{port: http}]
      {{- with .Values.networkPolicy.from }}
      from: {{ toJson . }}
      {{- end }}
    - ports: [{port: redis}]
      from:
        - podSelector:
            matchLabels:
              {{- include "deadhead.selector" (list . "") | nindent 14 }}
{{- end }}
{{- if .Values.ingress.enabled }}
{{- $host := required "ingress.host is required" .Values.ingress.host }}
---
apiVersion: networking.k8s.io/v1
kind: Ingress
metadata:
  {{- include "deadhead.metadata" (list . "api") | nindent 2 }}
  annotations: {{ toJson .Values.ingress.annotations }}
spec:
  {{- with .Values.ingress.className }}
  ingressClassName: {{ quote . }}
  {{- end }}
  {{- with .Values.ingress.tlsSecret }}
  tls:
    - {hosts: [{{ quote $host }}], secretName: {{ quote . }}}
  {{- end }}
  rules:
    - host: {{ quote $host }}
      http:
        paths:
          - path: /
            pathType: Prefix
            backend: {service: {name: {{ include "deadhead.fullname" . }}-api, port: {name: http}}}
{{- end }}
