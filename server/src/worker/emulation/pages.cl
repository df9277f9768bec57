// Kernels that keep a slab and the worker's replica of it in step. One work-group takes one page.
//
// `digests` has, for each page, the digest of the replica's page or else `UNKNOWN`. Other kernels may be writing a page
// meanwhile. So each block is read once, and a digest is always of the very bytes that the replica gets.

#define PAGE_BLOCKS 256
#define LINE_BLOCKS 4
#define OWN_BLOCKS (PAGE_BLOCKS / GROUP_SIZE)
#define UNKNOWN (ulong4)(ULONG_MAX)

// The place in its page of one of an item's blocks.
#define PLACE(own) ((own) * GROUP_SIZE + (uint)get_local_id(0))

// Reads an item's blocks of a page, with zeros beyond the slab's end. Returns their part of the digest.
ulong4 load(uint4 *blocks, volatile global uint4 *slab, ulong slab_blocks, ulong page, global const uint4 *key) {
  ulong4 part = 0;
  for (uint own = 0; own < OWN_BLOCKS; own++) {
    const ulong at = page * PAGE_BLOCKS + PLACE(own);
    blocks[own] = (uint4)(0);
    if (at < slab_blocks) blocks[own] = slab[at];
    part += digest_of_block(blocks[own], key + PLACE(own));
  }
  return part;
}

// Copies the pages that differ from the replica's to `found`. That has a block with a count of all such pages ever, and
// then `CAPACITY` records. Each is a block with the `tag` and the page's number, and then the page. `counted` is the
// count before this search.
kernel void gather(global uint4 *slab, ulong slab_blocks, global ulong4 *digests, global const uint4 *key,
                   global uint4 *found, uint first_page, uint tag, uint counted) {
  local ulong4 parts[GROUP_SIZE];
  local uint record;
  const uint page = first_page + (uint)get_group_id(0);
  uint4 blocks[OWN_BLOCKS];
  const ulong4 digest = sum_of_group(load(blocks, slab, slab_blocks, page, key), parts);
  if (get_local_id(0) == 0) {
    record = any(digest != digests[page]) ? atomic_inc((global uint *)found) - counted : CAPACITY;
    if (record < CAPACITY) {
      digests[page] = digest;
      found[1 + record * (1 + PAGE_BLOCKS)] = (uint4)(tag, page, 0, 0);
    }
  }
  barrier(CLK_LOCAL_MEM_FENCE);
  for (uint own = 0; own < OWN_BLOCKS; own++)
    if (record < CAPACITY) found[2 + record * (1 + PAGE_BLOCKS) + PLACE(own)] = blocks[own];
}

// Stores the bytes of `edits` that their masks name, and no others. `edits.rs` describes the layout.
kernel void scatter(global uint4 *slab, ulong slab_blocks, global ulong4 *digests, global const uint4 *key,
                    global const uint4 *edits, uint first_head) {
  local ulong4 parts_before[GROUP_SIZE], parts_after[GROUP_SIZE];
  const uint4 head = edits[first_head + get_group_id(0)];
  const uint page = head.x;
  const ulong present = upsample(head.w, head.z);
  uint4 blocks[OWN_BLOCKS];
  ulong4 before = load(blocks, slab, slab_blocks, page, key), after = 0;
  for (uint own = 0; own < OWN_BLOCKS; own++) {
    const uint line = PLACE(own) / LINE_BLOCKS, quarter = PLACE(own) % LINE_BLOCKS;
    if (present >> line & 1) {
      global const uint4 *edit = edits + (head.y + popcount(present & ((1UL << line) - 1))) * (LINE_BLOCKS + 1);
      global uint4 *target = slab + (ulong)page * PAGE_BLOCKS + PLACE(own);
      const ushort mask = ((global const ushort *)(edit + LINE_BLOCKS))[quarter];
      const ushort16 bits = (ushort16)(1, 2, 4, 8, 16, 32, 64, 128, 256, 512, 1024, 2048, 4096, 8192, 16384, 32768);
      const char16 is_named = convert_char16((bits & mask) != (ushort16)(0));
      blocks[own] = bitselect(blocks[own], edit[quarter], as_uint4(is_named));
      if (mask == 0xffff)
        *target = blocks[own];
      else
        for (uint byte = 0; byte < 16; byte++)
          if (mask >> byte & 1) ((volatile global uchar *)target)[byte] = ((global const uchar *)(edit + quarter))[byte];
    }
    after += digest_of_block(blocks[own], key + PLACE(own));
  }
  before = sum_of_group(before, parts_before);
  after = sum_of_group(after, parts_after);
  // If the device has changed the page too, the replica's is not the one that has been digested here.
  if (get_local_id(0) == 0) digests[page] = all(before == digests[page]) ? after : UNKNOWN;
}
