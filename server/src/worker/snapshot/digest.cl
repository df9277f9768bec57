// Gives each piece of memory its digest. One work-group takes one piece.

kernel void digest(global const uint4 *memory, uint first_piece, global const uint4 *key, global ulong4 *digests) {
  local ulong4 parts[GROUP_SIZE];
  global const uint4 *piece = memory + (first_piece + (ulong)get_group_id(0)) * PIECE_BLOCKS;
  ulong4 sum = 0;
  for (size_t i = get_local_id(0); i < PIECE_BLOCKS; i += GROUP_SIZE) sum += digest_of_block(piece[i], key + i);
  sum = sum_of_group(sum, parts);
  if (get_local_id(0) == 0) digests[get_group_id(0)] = sum;
}
