//! The back end that passes the residual stream from one device to the next.

use super::guest::Guest;
use super::{Home, Room, Split, have_one_shape};
use crate::tune::Settings;
use crate::{
    Backend, BlockId, BlockKind, Device, Error, Graph, HeadRows, MAX_INSET_PLANES, Pick, Result, Segment, Selection,
    Stage, StateLayout, Step, Widths,
};

/// A [`Split`] graph, loaded.
pub struct Pipeline {
    /// The CPU if it has a share, and then the GPUs. The last has the head.
    members: Vec<Member>,
    /// Where visitors run, each of one shape.
    guests: Vec<Guest>,
    /// The way of a step, by whether it has insets, and by whether it has at least `visit_rows`.
    routes: [[Vec<Leg>; 2]; 2],
    visit_rows: usize,
    layout: StateLayout,
    width: usize,
    /// The residual stream between two legs.
    hidden: Vec<f32>,
}

/// A device's share.
struct Member {
    id: String,
    stage: Box<dyn Stage>,
    layout: StateLayout,
    /// The bytes by which its state may still grow.
    budget: u64,
}

enum Leg {
    Member(usize, Segment),
    /// The guest that takes the weights of this graph.
    Visit(usize, Box<Graph>),
    /// This plane of the step's insets enters.
    Inset(usize),
}

impl Member {
    /// The size of its part of a block, or nothing if its steps name no such blocks.
    fn part(&self, kind: BlockKind) -> Option<u64> {
        Some(self.layout.block_bytes(kind) as u64).filter(|&bytes| bytes > 0 || kind == BlockKind::Kv)
    }

    fn allocate(&mut self, kind: BlockKind, block: BlockId) -> Result<()> {
        let Some(needed) = self.part(kind) else { return Ok(()) };
        if needed > self.budget {
            return Err(Error::OutOfMemory { device: self.id.clone(), needed, available: self.budget });
        }
        self.stage.allocate_block(kind, block)?;
        self.budget -= needed;
        Ok(())
    }

    fn free(&mut self, kind: BlockKind, block: BlockId) {
        if let Some(bytes) = self.part(kind) {
            self.stage.free_block(kind, block);
            self.budget += bytes;
        }
    }
}

impl Pipeline {
    /// Loads each share. A GPU gets its settings, and never takes more than its room.
    pub fn load(graph: &Graph, split: &Split, cpu: &dyn Device, gpus: &[(Room<'_>, &Settings)]) -> Result<Self> {
        graph.validate()?;
        if gpus.is_empty()
            || gpus.len() != split.gpu_layers.len()
            || split.cpu_layers + split.gpu_layers.iter().sum::<usize>() != graph.layers.len()
        {
            return Err(Error::Shape(format!("{split:?} does not suit the graph and its devices")));
        }
        let load = |device: &dyn Device, settings: &Settings, graph: &Graph| {
            let mut stage = device.load(graph)?;
            settings.check(&stage.knobs())?;
            stage.tune(settings).map(|()| stage)
        };
        let member = |home, device: &dyn Device, settings, budget| {
            let share = split.share(graph, home);
            let (id, layout) = (device.info().id, StateLayout::new(&share));
            load(device, settings, &share).map(|stage| Member { id, stage, layout, budget })
        };
        let (mut members, untuned) = (Vec::new(), Settings::default());
        if split.uses_cpu(graph) {
            members.push(member(None, cpu, &untuned, u64::MAX)?);
        }
        for (gpu, &(Room { device, bytes }, settings)) in gpus.iter().enumerate() {
            let budget = bytes.saturating_sub(split.needs(graph, gpu, device, 0)?);
            members.push(member(Some(gpu), device, settings, budget)?);
        }
        let guest = |graph| load(gpus[0].0.device, gpus[0].1, graph).and_then(Guest::new);
        let (guests, staying) = (split.guests(graph), Split { visit_rows: None, ..split.clone() });
        Ok(Self {
            members,
            guests: guests.iter().map(guest).collect::<Result<_>>()?,
            routes: [0, MAX_INSET_PLANES].map(|planes| [&staying, split].map(|split| route(graph, split, planes))),
            visit_rows: split.visit_rows.unwrap_or(usize::MAX),
            layout: StateLayout::new(graph),
            width: graph.hidden,
            hidden: Vec::new(),
        })
    }

    fn last(&mut self) -> &mut dyn Stage {
        &mut *self.members.last_mut().expect("there is a GPU").stage
    }
}

/// Joins the halves that follow each other on one device, but for a break wherever one of so many `planes` enters.
fn route(graph: &Graph, split: &Split, planes: usize) -> Vec<Leg> {
    let uses_cpu = usize::from(split.uses_cpu(graph));
    let member = |home: Home| home.map_or(0, |gpu| uses_cpu + gpu);
    let (guests, mut visitors) = (split.guests(graph), split.visitors(graph).into_iter());
    // The first leg has the embedding and the last the head, with any number of layers.
    let mut legs = vec![Leg::Member(0, Segment { layers: 0..0, hands_on: true })];
    let mut done = vec![0; uses_cpu + split.gpu_layers.len()];
    let head = (Some(split.gpu_layers.len() - 1), None);
    let halves_before = |plane| graph.layers.iter().take(plane).flat_map(|it| it.halves()).flatten().count();
    let breaks: Vec<_> = (0..planes.min(graph.layers.len() + 1)).map(halves_before).collect();
    let halves = split.halves(graph).into_iter().map(|(home, half)| (home, Some(half))).chain([head]);
    for (index, (home, half)) in halves.enumerate() {
        legs.extend(breaks.iter().position(|&at| at == index).map(Leg::Inset));
        let (member, hands_on) = (member(home), half.is_some());
        let layers = done[member]..done[member] + usize::from(hands_on);
        done[member] = layers.end;
        let may_visit = home.is_none() && half.is_some_and(|half| half.ffn.is_some());
        match (may_visit.then(|| visitors.next()).flatten(), legs.last_mut()) {
            (Some(visitor), _) => {
                let guest = guests.iter().position(|guest| have_one_shape(guest, &visitor));
                legs.push(Leg::Visit(guest.expect("each shape has a guest"), visitor.into()));
            }
            (None, Some(Leg::Member(same, segment))) if *same == member => {
                *segment = Segment { layers: segment.layers.start..layers.end, hands_on };
            }
            (None, _) => legs.push(Leg::Member(member, Segment { layers, hands_on })),
        }
    }
    legs
}

impl Backend for Pipeline {
    fn widths(&self) -> Widths {
        let slowest = |a: Widths, b: Widths| Widths {
            prompt: a.prompt.max(b.prompt),
            decode: a.decode.min(b.decode),
            row_cost: a.row_cost.max(b.row_cost),
        };
        self.members.iter().map(|member| member.stage.widths()).reduce(slowest).expect("there is a GPU")
    }

    /// Each device holds a part of every block, so the fullest one decides.
    fn free_memory(&self) -> Result<u64> {
        let mut least = u64::MAX;
        for member in &self.members {
            let free = u128::from(member.stage.free_memory()?.min(member.budget));
            for kind in BlockKind::ALL {
                let [part, whole] = [&member.layout, &self.layout].map(|layout| layout.block_bytes(kind) as u128);
                least = least.min((free * whole).checked_div(part).and_then(|it| it.try_into().ok()).unwrap_or(least));
            }
        }
        Ok(least)
    }

    fn allocate_block(&mut self, kind: BlockKind, block: BlockId) -> Result<()> {
        for index in 0..self.members.len() {
            if let Err(error) = self.members[index].allocate(kind, block) {
                self.members[..index].iter_mut().for_each(|member| member.free(kind, block));
                return Err(error);
            }
        }
        Ok(())
    }

    fn free_block(&mut self, kind: BlockKind, block: BlockId) {
        self.members.iter_mut().for_each(|member| member.free(kind, block));
    }

    fn copy_block(&mut self, from: BlockId, to: BlockId) -> Result<()> {
        self.members.iter_mut().try_for_each(|member| member.stage.copy_block(from, to))
    }

    fn submit(&mut self, step: &Step) -> Result<()> {
        let rows = step.tokens().len();
        step.given().clone_into(&mut self.hidden);
        for leg in &self.routes[usize::from(!step.insets.is_empty())][usize::from(rows >= self.visit_rows)] {
            match leg {
                Leg::Member(member, segment) => {
                    let stage = &mut self.members[*member].stage;
                    stage.run(step, segment, &self.hidden)?;
                    if segment.hands_on {
                        self.hidden.resize(rows * self.width, 0.0);
                        stage.hand_on(&mut self.hidden)?;
                    }
                }
                Leg::Inset(plane) => step.insets.apply(*plane, &mut self.hidden),
                Leg::Visit(guest, visitor) => {
                    self.guests[*guest].receive(visitor)?;
                    self.guests[*guest].run(rows, &mut self.hidden)?;
                }
            }
        }
        Ok(())
    }

    fn select(&mut self, picks: &[Pick<'_>], head: HeadRows) -> Result<Vec<Selection>> {
        self.last().select(picks, head)
    }

    fn logits(&mut self) -> Result<&[f32]> {
        self.last().logits()
    }

    fn residuals(&mut self) -> Result<Vec<f32>> {
        self.last().residuals()
    }

    fn wait(&mut self) -> Result<()> {
        self.last().wait()
    }

    fn load_more(&mut self) -> Result<bool> {
        self.members.iter_mut().try_fold(false, |loaded, member| Ok(member.stage.load_more()? || loaded))
    }
}
