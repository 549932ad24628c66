//! The launches of a mixture of experts.

use super::{Routing, store_gated, word};
use crate::cuda::args::{self, Finish, Kernel, Launch};
use crate::cuda::card::{Address, CudaQueue};
use crate::cuda::{driver::CudaDriver, geometry::EXPERT_TILE_ROWS};
use crate::gpu::{Grouping, NextNorm};
use crate::{Dense, Experts};

/// The rows in a block of the router.
const ROUTE_ROWS: usize = 8;

impl<C: CudaQueue> CudaDriver<C> {
    /// Routes and groups the rows, multiplies each tile by its expert, and adds the results to the residual stream.
    pub(super) fn experts(&self, rows: usize, experts: &Experts, next: NextNorm) -> Vec<Launch> {
        let &Experts { count, used, router, stacked: Dense { width, norm, gate, up, down }, shared } = experts;
        let Self { memory, weights, .. } = self;
        let grouping @ Grouping { tile_rows, tiles, .. } = Grouping::new(rows, experts, EXPERT_TILE_ROWS);
        let section = |at| word(memory.grouping.address(), at);
        let is_fused = rows <= self.tuning.fused_routing_rows;
        let before = args::Experts {
            next: memory.grouped.view,
            norm: weights.vector(norm),
            step: memory.step.address(),
            hidden: memory.hidden.address(),
            results: memory.grouped_results.address(),
            shared_results: memory.side.address(),
            router: weights.matrix(router).chunks,
            shared_router: shared.map_or(Address::NULL, |it| weights.matrix(it.weight).chunks),
            logits: section(0),
            choices: section(grouping.choices_at()),
            places: section(grouping.places_at()),
            tiles: section(grouping.tiles_at()),
            arrivals: if is_fused { memory.arrivals.address() } else { Address::NULL },
            experts: count as u32,
            used: used as u32,
            tile_rows: tile_rows as u32,
            tile_count: tiles as u32,
            norm_eps: self.norm_eps,
            unused: 0,
        };
        let after = args::Experts { next: memory.normed.view, norm: weights.vector(next.weights), ..before };

        let product = |matrices: &[_], finish, args| {
            let args = args::Product { rows: grouping.places() as u32, routes: before.tiles, ..args };
            self.product(matrices, finish, args, Some(Routing { experts: count, tile_rows }))
        };
        let inner = memory.grouped_inner[&width].view;
        let gated = args::Product { input: before.next, next: inner, norm_eps: self.norm_eps, ..Default::default() };
        // A few rows are bound by reading the router, which small blocks spread over more multiprocessors.
        let route_warps = if rows <= ROUTE_ROWS && !is_fused { 2 } else { 8 };
        let route_grid = [(count + usize::from(shared.is_some())).div_ceil(route_warps), rows.div_ceil(ROUTE_ROWS), 1];
        let shared_bytes = (Experts::MAX_USED + 1 + count) * size_of::<u32>();
        let mut launches = vec![Launch::new(Kernel::Route, route_grid, route_warps, shared_bytes, before)];
        if !is_fused {
            let launch = |kernel| Launch::new(kernel, [rows, 1, 1], 8, shared_bytes, before);
            launches.extend([Kernel::Choose, Kernel::GroupRows].map(launch));
        }
        launches.extend([
            product(&[gate, up], Finish::Gate, gated),
            product(&[down], Finish::Store, store_gated(inner, before.results)),
            Launch::new(Kernel::Combine, [after.next.panels_across as usize, rows, 1], 2, 0, after),
        ]);
        launches
    }
}
