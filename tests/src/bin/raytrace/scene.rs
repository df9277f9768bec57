//! The scene: a spiral of small spheres round three large ones, sorted into a tree of bounding spheres.

/// The size of the kernel's `Node`.
pub const NODE_BYTES: usize = 64;

const BRANCH: u32 = 0;
const MATTE: u32 = 1;
const METAL: u32 = 2;
const GLASS: u32 = 3;
const LAMP: u32 = 4;

#[derive(Clone, Copy)]
struct Ball {
    centre: [f32; 3],
    radius: f32,
    /// Red, green, blue and roughness.
    colour: [f32; 4],
    kind: u32,
}

/// The tree's spheres in depth-first order, each with the index of the first node after its subtree.
pub struct Scene(Vec<(Ball, usize)>);

impl Scene {
    pub fn new() -> Self {
        let standing = |x, z, radius, colour, kind| Ball { centre: [x, radius, z], radius, colour, kind };
        let mut balls = vec![
            standing(-2.1, -0.6, 1.0, [0.75, 0.08, 0.06, 0.0], MATTE),
            standing(0.0, 0.5, 1.0, [0.96, 0.99, 1.0, 0.0], GLASS),
            standing(2.1, -0.6, 1.0, [0.95, 0.78, 0.45, 0.02], METAL),
        ];
        for step in 0..190u16 {
            let (turn, distance) = (f32::from(step) * 2.399_963, 0.6 * f32::from(step).sqrt());
            let [red, green, blue] =
                [0.0, 2.1, 4.2].map(|phase| (0.52 + 0.45 * sin_cos(turn + phase).1).powi(2));
            let (colour, kind) = match step % 11 {
                0 | 5 => ([0.9, 0.9, 0.92, 0.05], METAL),
                3 => ([1.0, 1.0, 1.0, 0.0], GLASS),
                8 if step % 2 == 0 => ([2.6, 1.7, 0.8, 0.0], LAMP),
                _ => ([red, green, blue, 0.0], MATTE),
            };
            let ball = standing(
                distance * sin_cos(turn).1,
                distance * sin_cos(turn).0 - 1.5,
                0.17 + 0.03 * f32::from(step % 5),
                colour,
                kind,
            );
            if balls.iter().all(|other| apart(other.centre, ball.centre) > other.radius + ball.radius) {
                balls.push(ball);
            }
        }
        let mut scene = Self(Vec::new());
        scene.add(&mut balls);
        scene
    }

    fn add(&mut self, balls: &mut [Ball]) {
        let index = self.0.len();
        if let [ball] = balls {
            return self.0.push((*ball, index + 1));
        }
        let centre = [0, 1, 2]
            .map(|axis| balls.iter().map(|ball| ball.centre[axis]).sum::<f32>() / balls.len() as f32);
        let radius = balls.iter().map(|ball| apart(ball.centre, centre) + ball.radius).fold(0.0, f32::max);
        self.0.push((Ball { centre, radius, colour: [0.0; 4], kind: BRANCH }, 0));
        let spread =
            |axis: usize| balls.iter().map(|ball| (ball.centre[axis] - centre[axis]).abs()).sum::<f32>();
        let axis = if spread(0) > spread(2) { 0 } else { 2 };
        balls.sort_by(|a, b| a.centre[axis].total_cmp(&b.centre[axis]));
        let (near, far) = balls.split_at_mut(balls.len() / 2);
        self.add(near);
        self.add(far);
        self.0[index].1 = self.0.len();
    }

    pub fn bytes(&self) -> usize {
        self.0.len() * NODE_BYTES
    }

    /// The nodes as the kernel reads them, linked as if the first were at address `base`.
    pub fn linked_at(&self, base: usize) -> Vec<u8> {
        let link = |index: usize| if index < self.0.len() { (base + index * NODE_BYTES) as u64 } else { 0 };
        let mut bytes = Vec::new();
        for (index, (ball, after)) in self.0.iter().enumerate() {
            bytes.extend(
                ball.centre.into_iter().chain([ball.radius]).chain(ball.colour).flat_map(f32::to_le_bytes),
            );
            bytes.extend([link(index + 1), link(*after)].into_iter().flat_map(u64::to_le_bytes));
            bytes.extend([ball.kind, 0, 0, 0].into_iter().flat_map(u32::to_le_bytes));
        }
        bytes
    }
}

fn apart(a: [f32; 3], b: [f32; 3]) -> f32 {
    (0..3).map(|axis| (a[axis] - b[axis]).powi(2)).sum::<f32>().sqrt()
}

/// C libraries differ in the last bit of a result. Rounding a wider one gives the same scene with each of them.
fn sin_cos(angle: f32) -> (f32, f32) {
    let (sin, cos) = f64::from(angle).sin_cos();
    (sin as f32, cos as f32)
}
