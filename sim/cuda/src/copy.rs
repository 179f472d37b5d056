//! Copies and fills, which really move bytes. In a capture they become nodes that do nothing.

use crate::addresses::is_device_address;
use crate::driver::Driver;
use crate::error::{Error, Result, require};
use crate::launch::note_work;
use crate::state::address_space::Backing;
use crate::state::graph::{COPY_NODE, FILL_NODE};
use crate::state::stream::Stream;
use gpusim_entry::entry_point;
use gpusim_node::In;
use std::ptr;

impl Driver {
    /// Where the bytes of an address are kept, and how many of the next `size` follow there.
    /// An address that the driver does not know is the program's own memory.
    fn span(&mut self, address: u64, size: u64) -> Result<(*mut u8, usize)> {
        let (kept_at, available) = match self.memory.find(address) {
            None => {
                require(address != 0 && !is_device_address(address)).map(|()| (address, size))?
            }
            Some((start, allocation)) => {
                let offset = address - start;
                require(size <= allocation.size - offset)?;
                match &allocation.backing {
                    Backing::Registered => (address, size),
                    Backing::Graph { loan: None, .. } => return Err(Error::InvalidValue),
                    Backing::Reserved(reservation) => {
                        let (start, mapping) = reservation.find(address)?;
                        let (physical, offset) = (&mapping.physical, address - start);
                        require(mapping.accessible)?;
                        (
                            physical.contents.address(physical.size)? + offset,
                            size.min(mapping.size - offset),
                        )
                    }
                    _ => (allocation.contents.address(allocation.size)? + offset, size),
                }
            }
        };
        let narrow = |value| usize::try_from(value).map_err(|_| Error::InvalidValue);
        Ok((ptr::with_exposed_provenance_mut(narrow(kept_at)?), narrow(available)?))
    }

    /// Adds a node if the stream is being captured, and says whether it is.
    fn capture(&mut self, stream: Stream, kind: u32) -> Result<bool> {
        self.device_of(stream)?;
        let Some(graph) = self.captures.graph_of(stream)? else { return Ok(false) };
        self.graphs.add_node(graph, kind).map(|_| true)
    }

    fn fill(&mut self, address: u64, pattern: &[u8], count: u64) -> Result {
        note_work(self.contexts.current()?.1)?;
        let size = count.checked_mul(pattern.len() as u64).ok_or(Error::InvalidValue)?;
        require(
            size == 0
                || self.memory.find(address).is_some()
                    && address.is_multiple_of(pattern.len() as u64),
        )?;
        let mut done = 0;
        while done < size {
            let (start, length) = self.span(address + done, size - done)?;
            // SAFETY: `span` gives a writable range of a known allocation, which the lock keeps alive.
            let bytes = unsafe { std::slice::from_raw_parts_mut(start, length) };
            // Clearing pages that were never written must not make the host provide them.
            let block = pattern.repeat(4096 / pattern.len());
            for chunk in
                bytes.chunks_mut(block.len()).filter(|chunk| **chunk != block[..chunk.len()])
            {
                chunk.copy_from_slice(&block[..chunk.len()]);
            }
            done += length as u64;
        }
        Ok(())
    }
}

#[entry_point(
    cuMemcpy,
    cuMemcpy_ptds,
    cuMemcpyHtoD_v2,
    cuMemcpyHtoD_v2_ptds,
    cuMemcpyDtoH_v2,
    cuMemcpyDtoH_v2_ptds,
    cuMemcpyDtoD_v2,
    cuMemcpyDtoD_v2_ptds
)]
fn copy(driver: &mut Driver, to: u64, from: u64, size: u64) -> Result {
    driver.contexts.current()?;
    let mut done = 0;
    while done < size {
        let (target, room) = driver.span(to + done, size - done)?;
        let (source, length) = driver.span(from + done, room as u64)?;
        // SAFETY: each range is in an allocation that the lock keeps alive, or is one that the caller vouches for.
        unsafe { ptr::copy(source, target, length) };
        done += length as u64;
    }
    Ok(())
}

#[entry_point(
    cuMemcpyAsync,
    cuMemcpyAsync_ptsz,
    cuMemcpyHtoDAsync_v2,
    cuMemcpyHtoDAsync_v2_ptsz,
    cuMemcpyDtoHAsync_v2,
    cuMemcpyDtoHAsync_v2_ptsz,
    cuMemcpyDtoDAsync_v2,
    cuMemcpyDtoDAsync_v2_ptsz
)]
fn copy_in_stream(driver: &mut Driver, to: u64, from: u64, size: u64, stream: Stream) -> Result {
    if driver.capture(stream, COPY_NODE)? { Ok(()) } else { copy(driver, to, from, size) }
}

/// One side of `CUDA_MEMCPY2D`.
#[repr(C)]
#[derive(Clone, Copy)]
struct Plane {
    x: u64,
    y: u64,
    memory_type: u32,
    host: u64,
    device: u64,
    array: u64,
    pitch: u64,
}

/// `CUDA_MEMCPY2D`.
#[repr(C)]
#[derive(Clone, Copy)]
struct Rectangle {
    from: Plane,
    to: Plane,
    width: u64,
    height: u64,
}

impl Plane {
    /// Where the rectangle's first row starts.
    fn start(&self, width: u64) -> Result<u64> {
        require(self.pitch >= self.x.saturating_add(width))?;
        let base = match self.memory_type {
            1 => self.host,
            2 | 4 => self.device,
            // Arrays have no contents here.
            3 => return Err(Error::NotSupported),
            _ => return Err(Error::InvalidValue),
        };
        Ok(base + self.y * self.pitch + self.x)
    }
}

#[entry_point(
    cuMemcpy2D_v2,
    cuMemcpy2D_v2_ptds,
    cuMemcpy2DUnaligned_v2,
    cuMemcpy2DUnaligned_v2_ptds
)]
fn copy_rows(driver: &mut Driver, rectangle: In<Rectangle>) -> Result {
    let Rectangle { from, to, width, height } = rectangle.get()?;
    let (source, target) = (from.start(width)?, to.start(width)?);
    (0..height)
        .try_for_each(|row| copy(driver, target + row * to.pitch, source + row * from.pitch, width))
}

#[entry_point(cuMemcpy2DAsync_v2, cuMemcpy2DAsync_v2_ptsz)]
fn copy_rows_in_stream(driver: &mut Driver, rectangle: In<Rectangle>, stream: Stream) -> Result {
    if driver.capture(stream, COPY_NODE)? { Ok(()) } else { copy_rows(driver, rectangle) }
}

#[entry_point(cuMemsetD8_v2, cuMemsetD8_v2_ptds)]
fn fill_bytes(driver: &mut Driver, address: u64, value: u8, count: u64) -> Result {
    driver.fill(address, &[value], count)
}

#[entry_point(cuMemsetD8Async, cuMemsetD8Async_ptsz)]
fn fill_bytes_in_stream(
    driver: &mut Driver,
    address: u64,
    value: u8,
    count: u64,
    stream: Stream,
) -> Result {
    if driver.capture(stream, FILL_NODE)? {
        Ok(())
    } else {
        fill_bytes(driver, address, value, count)
    }
}

#[entry_point(cuMemsetD32_v2, cuMemsetD32_v2_ptds)]
fn fill_words(driver: &mut Driver, address: u64, value: u32, count: u64) -> Result {
    driver.fill(address, &value.to_ne_bytes(), count)
}

#[entry_point(cuMemsetD32Async, cuMemsetD32Async_ptsz)]
fn fill_words_in_stream(
    driver: &mut Driver,
    address: u64,
    value: u32,
    count: u64,
    stream: Stream,
) -> Result {
    if driver.capture(stream, FILL_NODE)? {
        Ok(())
    } else {
        fill_words(driver, address, value, count)
    }
}
