//! The dispatches of a mixture of experts.

use super::products::{Ends, Routing};
use super::{Planner, Scratch};
use crate::gpu::{Grouping, NextNorm};
use crate::vulkan::kernel::{Dispatch, Kernel, Operand};
use crate::{Dense, Experts, VectorId};

/// The most rows in a workgroup of the router.
const ROUTE_ROWS: usize = 8;

impl Planner {
    /// Routes and groups the rows, multiplies each tile by its expert, and adds the results to the residual stream.
    pub(super) fn experts(&self, rows: usize, experts: &Experts, next: NextNorm) -> Vec<Dispatch> {
        let &Experts { count, used, router, stacked: Dense { norm, gate, up, down, .. }, shared } = experts;
        let grouping @ Grouping { tile_rows, tiles, .. } =
            Grouping::new(rows, experts, self.tuning.expert_tile_rows(rows));
        let operand = self.operand(rows);
        let grouped = match operand {
            Operand::Halves => operand,
            Operand::Bytes { .. } => Operand::Bytes { tokens: tile_rows, floats: self.expert_floats },
        };

        let sections = [0, grouping.choices_at(), grouping.places_at(), grouping.tiles_at()]
            .map(|word| self.at(Scratch::Grouping) + 4 * word as u64);
        let routers = [router, shared.map_or(router, |it| it.weight)].map(|id| self.weights.matrices[id.0].address);
        let dispatch = |kernel, threads, groups, norm: VectorId, operand| {
            let buffers = [Scratch::Step, Scratch::Hidden, Scratch::GroupedResults, Scratch::Side, operand];
            let buffers = buffers.map(|buffer| self.at(buffer));
            let addresses =
                [&buffers[..], &[self.weights.vectors[norm.0]], &routers, &sections, &[self.at(Scratch::Arrivals)]]
                    .concat();
            let words = [self.hidden, count, used, tile_rows, tiles, self.epsilon];
            Dispatch::new(kernel, threads, groups).parameters(&addresses, &words)
        };
        let before = |kernel, groups| dispatch(kernel, 256, groups, norm, Scratch::Grouped);
        let routing = Some(Routing { experts: count, tile_rows, tiles: sections[3] });
        let product = |ids: &[_], ends| self.product(ids, grouped, grouping.places(), Ends { routing, ..ends });

        let logits = count + usize::from(shared.is_some());
        let columns = [self.hidden.div_ceil(4 * 64), rows, 1];
        let is_fused = rows <= self.tuning.fused_routing_rows;
        let route = Kernel::Route { rows: rows.min(ROUTE_ROWS), groups: is_fused.then_some(grouped) };
        let mut plan = vec![before(route, [logits.div_ceil(8), rows.div_ceil(ROUTE_ROWS), 1])];
        if !is_fused {
            plan.extend(
                [Kernel::Choose, Kernel::Group { operand: grouped }].map(|kernel| before(kernel, [rows, 1, 1])),
            );
        }
        plan.extend([
            product(&[gate, up], Ends::gate(Scratch::Grouped, Scratch::GroupedInner)),
            product(&[down], Ends::project(Scratch::GroupedInner, Scratch::GroupedResults)),
            dispatch(Kernel::Combine { operand }, 64, columns, next.weights, Scratch::Normed),
        ]);
        if next.needed && operand == Operand::Halves {
            plan.push(self.normalize(operand, rows, next.weights, false));
        }
        plan
    }
}
