# KubeVirt's VirtualMachine. Halting it deletes its instance and that instance's pod.
# It is charged the guest's CPUs and memory, without the overhead of KubeVirt's own containers.
apiVersion: berth/v1
kind: JobKind
job: {apiVersion: kubevirt.io/v1, kind: VirtualMachine, plural: virtualmachines}
suspend: {field: spec.runStrategy, suspended: Halted, running: Always}
podSets:
- name: main
  template: spec.template
  requests:
    cpu: >-
      spec.template.spec.domain.?resources.requests.cpu.or(spec.template.spec.domain.?resources.limits.cpu).orValue(
      spec.template.spec.domain.?cpu.cores.orValue(1) * spec.template.spec.domain.?cpu.sockets.orValue(1)
      * spec.template.spec.domain.?cpu.threads.orValue(1))
    memory: >-
      spec.template.spec.domain.?resources.requests.memory.hasValue()
      ? spec.template.spec.domain.resources.requests.memory : spec.template.spec.domain.memory.guest
active: status.?created.orValue(false)
ready: status.?ready.orValue(false)
refuse:
- when: has(spec.running)
  field: spec.running
  message: a queued machine is started through runStrategy
- when: has(spec.instancetype)
  field: spec.instancetype
  message: a queued machine must state its own size
- when: >-
    size(spec.?template.spec.domain.devices.gpus.orValue([]))
    + size(spec.?template.spec.domain.devices.hostDevices.orValue([])) > 0
  field: spec.template.spec.domain.devices
  message: this description does not charge GPUs or host devices
