// The digest that `digest.rs` describes is the sum of this over all blocks. `key` is at the block's own place in the key.

ulong products(uint4 words) { return (ulong)words.x * words.y + (ulong)words.z * words.w; }

ulong4 digest_of_block(uint4 block, global const uint4 *key) {
  return (ulong4)(products(block + key[0]), products(block + key[1]), products(block + key[2]),
                  products(block + key[3]));
}

// Adds up the parts of a whole work-group, for its first item alone. All items must call it.
ulong4 sum_of_group(ulong4 part, local ulong4 *parts) {
  parts[get_local_id(0)] = part;
  barrier(CLK_LOCAL_MEM_FENCE);
  if (get_local_id(0) == 0)
    for (size_t other = 1; other < GROUP_SIZE; other++) part += parts[other];
  return part;
}
