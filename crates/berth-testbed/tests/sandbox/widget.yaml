# A custom resource with every kind of list and map.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: widgets.example.com}
spec:
  group: example.com
  scope: Namespaced
  names: {plural: widgets, kind: Widget, shortNames: [wd]}
  versions:
  - name: v1
    served: true
    storage: true
    subresources: {status: {}}
    additionalPrinterColumns:
    - {name: Size, type: integer, jsonPath: .spec.size}
    - {name: Ready, type: string, jsonPath: ".status.conditions[?(@.type=='Ready')].status"}
    schema: &schema
      openAPIV3Schema:
        type: object
        properties:
          spec:
            type: object
            x-kubernetes-validations:
            - {rule: "!has(self.size) || !has(self.limit) || self.size <= self.limit", message: size is over the limit}
            properties:
              size: {type: integer, format: int32, minimum: 0}
              limit: {type: integer}
              mode: {type: string, enum: [fast, slow], default: slow}
              serial:
                type: string
                x-kubernetes-validations: [{rule: self == oldSelf, message: serial is immutable}]
              note: {type: string, nullable: true, maxLength: 8}
              amount: {x-kubernetes-int-or-string: true, anyOf: [{type: integer}, {type: string}]}
              steps: {type: array, items: {type: string}}
              tags: {type: array, items: {type: string}, x-kubernetes-list-type: set}
              parts:
                type: array
                maxItems: 8
                x-kubernetes-list-type: map
                x-kubernetes-list-map-keys: [name]
                items:
                  type: object
                  required: [name]
                  properties:
                    name: {type: string}
                    count: {type: integer, default: 1}
                    color: {type: string}
                    tags: {type: array, items: {type: string}, x-kubernetes-list-type: set}
              ports:
                type: array
                x-kubernetes-list-type: map
                x-kubernetes-list-map-keys: [port, protocol]
                items:
                  type: object
                  required: [port]
                  properties:
                    port: {type: integer}
                    protocol: {type: string, default: TCP}
                    name: {type: string}
              settings: {type: object, additionalProperties: {type: string}}
              selector: {type: object, additionalProperties: {type: string}, x-kubernetes-map-type: atomic}
              shape: &shape
                type: object
                properties: {width: {type: integer}, height: {type: integer}}
              shapes: {type: object, additionalProperties: *shape}
              origin:
                type: object
                x-kubernetes-map-type: atomic
                properties: {width: {type: integer}, height: {type: integer}}
              free: {type: object, x-kubernetes-preserve-unknown-fields: true}
          status:
            type: object
            properties:
              phase: {type: string}
              shape: *shape
              conditions:
                type: array
                x-kubernetes-list-type: map
                x-kubernetes-list-map-keys: [type]
                items:
                  type: object
                  required: [type, status]
                  properties: {type: {type: string}, status: {type: string}, message: {type: string}}
  - name: v2
    served: true
    storage: false
    subresources: {status: {}}
    schema: *schema
