// Gives each piece of memory the digest that `digest.rs` describes. One work-group takes one piece.

ulong products(uint4 words) { return (ulong)words.x * words.y + (ulong)words.z * words.w; }

kernel void digest(global const uint4 *memory, uint first_piece, global const uint4 *key, global ulong4 *digests) {
  local ulong4 sums[GROUP_SIZE];
  const size_t item = get_local_id(0);
  global const uint4 *piece = memory + (first_piece + (ulong)get_group_id(0)) * PIECE_BLOCKS;
  ulong4 sum = 0;
  for (size_t i = item; i < PIECE_BLOCKS; i += GROUP_SIZE) {
    const uint4 block = piece[i];
    sum += (ulong4)(products(block + key[i]), products(block + key[i + 1]), products(block + key[i + 2]),
                    products(block + key[i + 3]));
  }
  sums[item] = sum;
  barrier(CLK_LOCAL_MEM_FENCE);
  if (item == 0) {
    for (size_t other = 1; other < GROUP_SIZE; other++) sum += sums[other];
    digests[get_group_id(0)] = sum;
  }
}
