// A path tracer for spheres. The scene is a tree whose nodes point at each other.

#ifdef SCENE_IN_SVM
#define FOLLOW(link) ((global const Node *)(link))
#else
#define FOLLOW(link) ((global const Node *)((global const char *)root + (link)))
#endif

enum { BRANCH, MATTE, METAL, GLASS, LAMP };

// A ray that meets a branch's sphere goes on to `inside`, and any other to `after`. 0 ends the walk.
typedef struct {
  float4 ball;    // centre and radius
  float4 colour;  // and roughness
  ulong inside, after;
  uint kind, padding[3];
} Node;

float chance(uint *state) {
  *state = *state * 747796405u + 2891336453u;
  uint word = ((*state >> ((*state >> 28) + 4)) ^ *state) * 277803737u;
  return ((word >> 22) ^ word) * 0x1p-32f;
}

float3 direction(uint *state) {
  for (;;) {
    float3 v = (float3)(chance(state), chance(state), chance(state)) * 2 - 1;
    float square = dot(v, v);
    if (square < 1 && square > 1e-6f) return v / sqrt(square);
  }
}

// The nearest sphere before *reach, which becomes the distance to it.
global const Node *nearest(global const Node *root, float3 from, float3 along, float *reach) {
  global const Node *node = root, *found = 0;
  for (;;) {
    float3 offset = node->ball.xyz - from;
    float middle = dot(offset, along), square = middle * middle - dot(offset, offset) + node->ball.w * node->ball.w;
    ulong link = node->after;
    if (square > 0) {
      float spread = sqrt(square), enter = middle - spread, leave = middle + spread;
      float at = enter > 2e-3f ? enter : leave;
      if (node->kind == BRANCH) {
        if (leave > 0 && enter < *reach) link = node->inside;
      } else if (at > 2e-3f && at < *reach) {
        *reach = at;
        found = node;
      }
    }
    if (!link) return found;
    node = FOLLOW(link);
  }
}

#define SUN ((float3)(-0.745f, 0.400f, 0.534f))

float3 sky(float3 along) {
  float height = sqrt(max(along.y, 0.0f));
  return mix((float3)(0.95f, 0.62f, 0.42f), (float3)(0.10f, 0.24f, 0.58f), min(height * 1.6f, 1.0f));
}

float3 trace(global const Node *root, float3 from, float3 along, uint *state) {
  float3 light = 0, filter = 1;
  for (int bounce = 0; bounce < 7; bounce++) {
    float reach = along.y < 0 ? -from.y / along.y : INFINITY;
    global const Node *node = nearest(root, from, along, &reach);
    if (reach > 400) return light + filter * sky(along);
    from += along * reach;
    float3 normal = node ? (from - node->ball.xyz) / node->ball.w : (float3)(0, 1, 0);
    float3 colour = node ? node->colour.xyz : (int)(floor(from.x) + floor(from.z)) & 1 ? (float3)(0.30f) : (float3)(0.38f);
    float facing = dot(along, normal), slant = 1 - fabs(facing);
    float gloss = 0.04f + 0.96f * slant * slant * slant * slant * slant;
    float3 mirrored = along - 2 * facing * normal;
    uint kind = node ? node->kind : MATTE;
    if (kind == LAMP) return light + filter * colour;
    if (kind == METAL) {
      along = normalize(mirrored + node->colour.w * direction(state));
      filter *= colour;
    } else if (chance(state) < gloss) {
      along = mirrored;
    } else if (kind == GLASS) {
      float ratio = facing < 0 ? 1 / 1.5f : 1.5f, square = 1 - ratio * ratio * (1 - facing * facing);
      along = square < 0 ? mirrored : normalize(ratio * (along - facing * normal) + sign(facing) * sqrt(square) * normal);
      filter *= colour;
    } else {
      float3 to_sun = normalize(SUN + 0.05f * direction(state));
      float shade = INFINITY;
      filter *= colour;
      if (dot(to_sun, normal) > 0 && !nearest(root, from, to_sun, &shade))
        light += filter * (float3)(2.4f, 1.9f, 1.4f) * dot(to_sun, normal);
      along = normalize(normal * 1.001f + direction(state));
    }
  }
  return light;
}

kernel void render(global const Node *root, global uchar4 *picture, uint width, uint height, uint samples,
                   float angle) {
  uint x = get_global_id(0), y = get_global_id(1), state = y * width + x;
  float3 eye = (float3)(0.6f * cos(angle) + 9.5f * sin(angle), 2.3f, 9.5f * cos(angle) - 0.6f * sin(angle));
  float3 ahead = normalize((float3)(0, 0.65f, 0) - eye);
  float3 right = normalize(cross(ahead, (float3)(0, 1, 0))), down = cross(ahead, right), sum = 0;
  for (uint sample = 0; sample < samples; sample++) {
    float u = (x + chance(&state) - width * 0.5f) / height, v = (y + chance(&state) - height * 0.5f) / height;
    float3 from = eye + 0.05f * direction(&state), focus = eye + 9.3f * (ahead + 0.52f * (u * right + v * down));
    sum += trace(root, from, normalize(focus - from), &state);
  }
  float3 linear = sum / samples, toned = sqrt(linear * (1 + linear / 4) / (1 + linear * 0.6f));
  picture[y * width + x] = convert_uchar4_sat((float4)(toned, 1) * 255.5f);
}
