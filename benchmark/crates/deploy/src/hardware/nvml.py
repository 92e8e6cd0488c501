"""Answers each line of input with one line of JSON: what NVML says of the GPUs that the line names, or of all.

A statically linked program cannot load NVIDIA's library, so this one does it, with the standard library alone.
"""

import ctypes
import json
import sys
from ctypes import byref, c_uint, c_ulonglong, c_void_p

XID_EVENT = 8
MOST_PROCESSES = 1024


class Memory(ctypes.Structure):
    _fields_ = (("total", c_ulonglong), ("free", c_ulonglong), ("used", c_ulonglong))


class Utilization(ctypes.Structure):
    _fields_ = (("gpu", c_uint), ("memory", c_uint))


class Process(ctypes.Structure):
    _fields_ = (("pid", c_uint), ("memory", c_ulonglong), ("gpu_instance", c_uint), ("compute_instance", c_uint))


class Event(ctypes.Structure):
    _fields_ = (
        ("device", c_void_p),
        ("type", c_ulonglong),
        ("data", c_ulonglong),
        ("gpu_instance", c_uint),
        ("compute_instance", c_uint),
    )


library = ctypes.CDLL("libnvidia-ml.so.1")


def call(name: str, *arguments: object) -> bool:
    """Tells whether the call succeeded. An older driver lacks some functions, and some GPUs lack a sensor."""
    function = getattr(library, "nvml" + name, None)
    return function is not None and bool(function(*arguments) == 0)


def number(name: str, *arguments: object, wide: bool = False, unit: int = 1) -> "float | None":
    value = c_ulonglong() if wide else c_uint()
    if not call(name, *arguments, byref(value)):
        return None
    return value.value if unit == 1 else value.value / unit


def text(name: str, *arguments: object) -> "str | None":
    buffer = ctypes.create_string_buffer(256)
    return buffer.value.decode(errors="replace") if call(name, *arguments, buffer, len(buffer)) else None


class Device:
    def __init__(self, handle: c_void_p, events: c_void_p) -> None:
        self.handle = handle
        self.uuid = text("DeviceGetUUID", handle)
        self.last_xid = 0 if call("DeviceRegisterEvents", handle, c_ulonglong(XID_EVENT), events) else None

    def read(self) -> "dict[str, object]":
        handle, memory, utilization = self.handle, Memory(), Utilization()
        processes, count = (Process * MOST_PROCESSES)(), c_uint(MOST_PROCESSES)
        sample = {
            "energy_j": number("DeviceGetTotalEnergyConsumption", handle, wide=True, unit=1000),
            "power_w": number("DeviceGetPowerUsage", handle, unit=1000),
            "clock_mhz": number("DeviceGetClockInfo", handle, 1),
            "temperature_c": number("DeviceGetTemperature", handle, 0),
            "memory_used_mib": memory.used >> 20 if call("DeviceGetMemoryInfo", handle, byref(memory)) else None,
            "utilization_pct": utilization.gpu
            if call("DeviceGetUtilizationRates", handle, byref(utilization))
            else None,
            "clock_events": number("DeviceGetCurrentClocksThrottleReasons", handle, wide=True),
            "last_xid": self.last_xid,
        }
        gpu = {
            "id": self.uuid,
            "model": text("DeviceGetName", handle),
            "driver": text("SystemGetDriverVersion"),
            "power_limit_w": number("DeviceGetEnforcedPowerLimit", handle, unit=1000),
        }
        is_listed = call("DeviceGetComputeRunningProcesses_v3", handle, byref(count), processes)
        return {"gpu": gpu, "sample": sample, "pids": [it.pid for it in processes[: count.value if is_listed else 0]]}


def main() -> None:
    if not call("Init_v2"):
        sys.exit("NVML cannot be initialized")
    events, event = c_void_p(), Event()
    call("EventSetCreate", byref(events))
    handles = [c_void_p() for _ in range(int(number("DeviceGetCount_v2") or 0))]
    # A container may count GPUs that it has no right to open.
    opened = [handle for index, handle in enumerate(handles) if call("DeviceGetHandleByIndex_v2", index, byref(handle))]
    devices = [device for device in (Device(handle, events) for handle in opened) if device.uuid]
    for line in sys.stdin:
        while call("EventSetWait_v2", events, byref(event), 0):
            for device in devices:
                if device.handle.value == event.device:
                    device.last_xid = event.data
        wanted = line.split()
        print(json.dumps([device.read() for device in devices if not wanted or device.uuid in wanted]), flush=True)


main()
