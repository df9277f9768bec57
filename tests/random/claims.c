// Finds races: two uses of memory that conflict, of which neither has ended before the other begins.
#include "device.h"
#include "model.h"

void claim(Claim claim) {
  require(model.claim_count < MAX_CLAIMS);
  require(claim.access != WRITES || !object(claim.space)->is_constant);
  model.claims[model.claim_count++] = claim;
}

static bool parties_conflict(Party a, Party b) {
  if (a > b) return parties_conflict(b, a);
  switch (b) {
    case BY_TRANSFER:
      return a == BY_HOST || (a == BY_DEVICE && !allows(CHAINED_TRANSFERS));
    case BY_MAPPED_OBJECT:
      return a == BY_HOST || a == BY_DEVICE;
    case BY_MAPPED_RANGE:
      return a == BY_MAPPED_RANGE;
    default:
      return true;
  }
}

static bool share_bytes(const Claim *a, const Claim *b) {
  const Object *one = object(model.nodes[a->node].queue), *other = object(model.nodes[b->node].queue);
  if (a->whole && b->whole && one->device != other->device &&
      overlap(&object(a->whole)->view, &object(b->whole)->view))
    return true;
  return a->start < b->end && b->start < a->end;
}

static bool conflict(const Claim *a, const Claim *b) {
  if (a->access == FREES || b->access == FREES) return true;
  if (a->access == KEEPS || b->access == KEEPS) return false;
  return (a->access == WRITES || b->access == WRITES) && share_bytes(a, b) &&
         parties_conflict(a->party, b->party);
}

void check_claims(Node node) {
  const Claim *end = model.claims + model.claim_count;
  for (const Claim *new = model.claims; new < end; new ++) {
    if (new->node != node) continue;
    const Object *through = object(new->through);
    require(!new->through || (happens_before(through->node, node) && !through->is_overwritten));
    for (const Claim *old = model.claims; old < end; old++) {
      if (old->space != new->space || old->node == node || !is_resolved(old->node)) continue;
      require(old->access != FREES);
      require(!conflict(old, new) || old->until == node || happens_before(old->until, node));
    }
  }
}

bool is_quiet(Id space) {
  for (int i = 0; i < model.claim_count; i++) {
    const Claim *held = &model.claims[i];
    if (held->space == space && !model.nodes[held->node].is_on_host && !is_resolved(held->node)) return false;
  }
  return true;
}

bool holds_rival_of_last_step(Node node) {
  const Claim *end = model.claims + model.claim_count;
  for (const Claim *new = model.claims; new < end; new ++) {
    if (new->node != moments[model.step_count - 1].action || !is_resolved(new->node)) continue;
    for (const Claim *held = model.claims; held < end; held++)
      if (held->space == new->space && happens_before(node, held->node) && conflict(held, new)) return true;
  }
  return false;
}
