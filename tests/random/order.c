// The happens-before graph. A resolved node knows all that precedes it, directly or not.
#include "model.h"

static void add_all(Nodes *to, const Nodes *from) {
  for (size_t i = 0; i < COUNT(to->words); i++) to->words[i] |= from->words[i];
}

static bool intersect(const Nodes *a, const Nodes *b) {
  uint64_t common = 0;
  for (size_t i = 0; i < COUNT(a->words); i++) common |= a->words[i] & b->words[i];
  return common;
}

Node next_in(const Nodes *set, Node node) {
  for (unsigned at = node + 1u; at < MAX_NODES; at = (at | 63) + 1) {
    uint64_t rest = set->words[at / 64] >> at % 64;
    if (rest) return at + __builtin_ctzll(rest);
  }
  return 0;
}

Node new_node(void) {
  require(model.node_count + 1 < MAX_NODES);
  Node node = ++model.node_count;
  model.nodes[node] = (Vertex){0};
  add(&model.unresolved, node);
  return node;
}

Node open_node(void) {
  Node node = new_node();
  model.nodes[node].is_open = true;
  return node;
}

void close_node(Node node, Node cause) {
  order(cause, node);
  model.nodes[node].is_open = false;
}

bool is_resolved(Node node) { return !has(&model.unresolved, node); }

bool happens_before(Node first, Node second) { return has(&model.nodes[second].before, first); }

void may_delay(Node first, Node second) {
  add(&model.nodes[second].needs, first);
  add_all(&model.nodes[second].needs, &model.nodes[first].needs);
}

void order(Node first, Node second) {
  if (!first) return;
  may_delay(first, second);
  add(&model.nodes[second].before, first);
  add_all(&model.nodes[second].before, &model.nodes[first].before);
}

static void resolve_one(Node node) {
  const Vertex *vertex = &model.nodes[node];
  // A driver need not start a command until its queue is flushed, so a thread that waited for one could hang.
  require(!vertex->is_on_host || !intersect(&vertex->needs, &model.unflushed));
  drop(&model.unresolved, node);
  check_claims(node);
  apply_effects(node);
  EACH_NODE(later, &model.unresolved) {
    if (happens_before(node, later))
      order(node, later);
    else if (has(&model.nodes[later].needs, node))
      may_delay(node, later);
  }
}

void resolve(void) {
  for (bool has_moved = true; has_moved;) {
    has_moved = false;
    EACH_NODE(node, &model.unresolved) {
      if (model.nodes[node].is_open || intersect(&model.nodes[node].needs, &model.unresolved)) continue;
      resolve_one(node);
      has_moved = true;
    }
  }
}
