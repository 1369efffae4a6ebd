/* The ways in which a program takes memory through a driver. buffers.py says what each should cost.

   A source is one of
     vmalloc, cma       the buffers of V4L2's vivid, from its first and its second device
     vgem, virtio-gpu   DRM's dumb buffers. Those of vgem have no pages until they are mapped.
     udmabuf            memfds that are made into dma-bufs. The memfd stands for the device in the modes below.
     io-uring           registered buffers, which have no dma-buf. With a handle alone they are unmapped again.

   A mode is one of
     handle             never mapped and never exported
     untouched          mapped through the device
     touched            mapped through the device, and written
     handle-freed       like handle and touched, but given back by an ioctl, with the device still open
     touched-freed
     dmabuf             exported and never mapped. The device is closed, as in the next four modes.
     dmabuf-mapped      mapped through the dma-buf, and written
     dmabuf-closed      the same, and the dma-buf's descriptor is closed
     dmabuf-twice       mapped twice through the dma-buf, which has two descriptors
     dmabuf-sent        sent into a socket and closed
     every-way          mapped through the device and through the dma-buf, and both stay open

   A V4L2 device serves one process at a time, and has at most 32 buffers while it stays open. Its first is in halves. */
#pragma once
#include <stddef.h>

/* Takes so many MiB more, in buffers of 4 MiB, or larger ones if a V4L2 device would have too many. */
void take_buffers(const char *source, const char *mode, size_t mib);
/* Does as a forked child that shares the buffers: writes to those that are written, and maps those that were sent. */
void share_buffers(void);
/* Forgets the buffers and devices, since they are the parent's to give back. */
void disown_buffers(void);
void give_back_buffers(void);

/* The program defines this. It is told of the call that failed, with errno set. */
_Noreturn void refused(const char *call);
