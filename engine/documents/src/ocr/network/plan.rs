//! Takes out of an ONNX graph the layers that follow from its input and that [`Layer`] has.

use std::collections::{HashMap, HashSet};

use rten_onnx::onnx::{AttributeProto, DataType, GraphProto, NodeProto, TensorProto, ValueInfoProto};

use super::convolve::{Activation, Convolution};
use super::layers::{Layer, Window};

/// The picture is in slot 0, and step `n` fills slot `n + 1`.
pub struct Step {
    pub layer: Layer,
    pub inputs: Vec<usize>,
    /// The slots that nothing needs afterwards.
    pub frees: Vec<usize>,
}

pub struct Plan {
    pub steps: Vec<Step>,
    /// The names and slots of what the rest of the graph takes, or else of the graph's outputs.
    pub results: Vec<(String, usize)>,
}

impl Plan {
    pub fn take_from(graph: &mut GraphProto) -> Result<Self, String> {
        skip_identities(graph);
        let constants: HashMap<_, _> =
            graph.initializer.iter().filter_map(|it| Some((it.name.as_deref()?, it))).collect();
        let picture = graph.input.iter().filter_map(|it| it.name.as_deref()).find(|it| !constants.contains_key(it));
        let outputs: Vec<_> = graph.output.iter().filter_map(|it| it.name.as_deref()).collect();
        let mut walk = Walk { nodes: &graph.node, constants, outputs: &outputs, taken: HashSet::new() };
        let (mut slots, mut steps) = (HashMap::from([(picture.ok_or("it takes no picture")?, 0)]), Vec::new());
        for (index, node) in graph.node.iter().enumerate() {
            let maps = node.input.iter().filter(|it| !it.is_empty() && !walk.constants.contains_key(it.as_str()));
            let inputs: Option<Vec<_>> = maps.map(|it| slots.get(it.as_str()).copied()).collect();
            let Some(mut inputs) = inputs.filter(|it| !it.is_empty() && !walk.taken.contains(&index)) else { continue };
            let Some((layers, output)) = walk.layers(node, inputs.len()) else { continue };
            walk.taken.insert(index);
            for layer in layers {
                let inputs = std::mem::replace(&mut inputs, vec![steps.len() + 1]);
                steps.push(Step { layer, inputs, frees: Vec::new() });
            }
            slots.insert(output, steps.len());
        }

        let taken = walk.taken;
        let left = graph.node.iter().enumerate().filter(|(index, _)| !taken.contains(index));
        let mut wanted = HashSet::new();
        let names = left.flat_map(|(_, node)| &node.input).map(String::as_str).chain(outputs.iter().copied());
        let results: Vec<_> = names
            .filter(|it| wanted.insert(it.to_string()))
            .filter_map(|it| Some((it.to_owned(), *slots.get(it)?)))
            .collect();
        let mut is_needed: HashSet<usize> = results.iter().map(|(_, slot)| *slot).collect();
        for step in steps.iter_mut().rev() {
            step.frees = step.inputs.iter().copied().filter(|&slot| is_needed.insert(slot)).collect();
        }

        let left = std::mem::take(&mut graph.node).into_iter().enumerate().filter(|(index, _)| !taken.contains(index));
        graph.node = left.map(|(_, node)| node).collect();
        graph.initializer.retain(|it| it.name.as_ref().is_some_and(|name| wanted.contains(name)));
        graph.input =
            results.iter().map(|(name, _)| ValueInfoProto { name: Some(name.clone()), ..Default::default() }).collect();
        graph.value_info.clear();
        Ok(Self { steps, results })
    }
}

fn skip_identities(graph: &mut GraphProto) {
    let mut sources = HashMap::<String, String>::new();
    let resolve = |name: &mut String, sources: &HashMap<String, String>| {
        sources.get(name).iter().for_each(|it| name.clone_from(it))
    };
    graph.node.retain_mut(|node| {
        node.input.iter_mut().for_each(|name| resolve(name, &sources));
        match (kind(node), &node.input[..], &node.output[..]) {
            ("Identity", [from], [to]) => sources.insert(to.clone(), from.clone()).is_some(),
            _ => true,
        }
    });
    graph.output.iter_mut().flat_map(|it| &mut it.name).for_each(|name| resolve(name, &sources));
}

fn kind(node: &NodeProto) -> &str {
    node.op_type.as_deref().unwrap_or("")
}

fn attribute<'a>(node: &'a NodeProto, name: &str) -> Option<&'a AttributeProto> {
    node.attribute.iter().find(|it| it.name.as_deref() == Some(name))
}

fn integer(node: &NodeProto, name: &str, default: i64) -> i64 {
    attribute(node, name).and_then(|it| it.i).unwrap_or(default)
}

fn word<'a>(node: &'a NodeProto, name: &str) -> Option<&'a str> {
    attribute(node, name)?.s.as_deref()
}

/// `None` if the node has another number of them.
fn sizes<const N: usize>(node: &NodeProto, name: &str, default: usize) -> Option<[usize; N]> {
    attribute(node, name).map_or(Some([default; N]), |it| counts(&it.ints))
}

fn counts<const N: usize>(values: &[i64]) -> Option<[usize; N]> {
    values.iter().map(|&it| it.try_into().ok()).collect::<Option<Vec<_>>>()?.try_into().ok()
}

fn window(node: &NodeProto, size: [usize; 2]) -> Option<Window> {
    let (stride, [top, left, bottom, right]) = (sizes(node, "strides", 1)?, sizes(node, "pads", 0)?);
    let padding = match word(node, "auto_pad") {
        None | Some("NOTSET") => [[top, left], [bottom, right]],
        Some("SAME_UPPER") if stride == [1, 1] && !size.contains(&0) => {
            [size.map(|it| (it - 1) / 2), size.map(|it| it / 2)]
        }
        _ => return None,
    };
    let is_plain = sizes(node, "dilations", 1)? == [1, 1] && integer(node, "ceil_mode", 0) == 0;
    (is_plain && !stride.contains(&0) && !size.contains(&0)).then_some(Window { size, stride, padding })
}

struct Walk<'a> {
    nodes: &'a [NodeProto],
    constants: HashMap<&'a str, &'a TensorProto>,
    outputs: &'a [&'a str],
    /// The nodes that the plan has.
    taken: HashSet<usize>,
}

impl<'a> Walk<'a> {
    /// The shape and the values of a node's input, if it is a constant of floats.
    fn constant(&self, node: &NodeProto, input: usize) -> Option<(&'a [i64], Vec<f32>)> {
        let tensor =
            self.constants.get(node.input.get(input)?.as_str()).filter(|it| it.data_type == Some(DataType::FLOAT))?;
        let raw = tensor
            .raw_data
            .as_ref()
            .map(|it| it.borrow().as_chunks().0.iter().copied().map(f32::from_le_bytes).collect());
        let values = raw.unwrap_or_else(|| tensor.float_data.clone());
        (tensor.dims.iter().try_fold(1, |all: i64, &it| all.checked_mul(it)) == Some(values.len() as i64))
            .then_some((&tensor.dims, values))
    }

    /// The nodes that take `name`, unless it is an output of the graph.
    fn users(&self, name: &str) -> Vec<(usize, &'a NodeProto)> {
        let takes = |(_, node): &(usize, &NodeProto)| node.input.iter().any(|it| it == name) && node.output.len() == 1;
        if self.outputs.contains(&name) { Vec::new() } else { self.nodes.iter().enumerate().filter(takes).collect() }
    }

    /// What `node` and those that are fused with it come to, and the name of their result. It takes so many `maps`.
    fn layers(&mut self, node: &'a NodeProto, maps: usize) -> Option<(Vec<Layer>, &'a str)> {
        let [output] = &node.output[..] else { return None };
        let layer = match kind(node) {
            "Conv" | "ConvTranspose" if maps == 1 => return self.convolution(node),
            "MaxPool" => Layer::Maximum(window(node, sizes(node, "kernel_shape", 0)?)?),
            "GlobalAveragePool" => Layer::Mean,
            "ReduceMean" if sizes(node, "axes", 0)? == [2, 3] && integer(node, "keepdims", 1) == 1 => Layer::Mean,
            "Concat" if integer(node, "axis", 0) == 1 && maps == node.input.len() => Layer::Join,
            "Add" if maps == 2 => Layer::Add,
            "Mul" if maps == 2 => Layer::Multiply,
            "Resize"
                if ["mode", "coordinate_transformation_mode", "nearest_mode"].map(|it| word(node, it))
                    == ["nearest", "asymmetric", "floor"].map(Some) =>
            {
                match self.constant(node, 2)?.1[..] {
                    [1.0, 1.0, side @ 1.0..=64.0, other] if side == other && side.fract() == 0.0 => {
                        Layer::Enlarge(side as usize)
                    }
                    _ => return None,
                }
            }
            _ => return None,
        };
        Some((vec![layer], output))
    }

    fn convolution(&mut self, node: &'a NodeProto) -> Option<(Vec<Layer>, &'a str)> {
        let (shape, weights) = self.constant(node, 1).filter(|(_, weights)| !weights.is_empty())?;
        let ([outer, inner, rows, columns], groups) = (counts(shape)?, integer(node, "group", 1));
        let (window, taps) = (window(node, [rows, columns])?, rows * columns);
        let (mut convolution, channels, spread) = if kind(node) == "Conv" {
            let is_depthwise = groups != 1;
            (!is_depthwise || groups == outer as i64 && inner == 1).then_some(())?;
            let weight = |output, input, tap| weights[(output * inner + input) * taps + tap];
            (Convolution::new(window, [outer, inner], is_depthwise, weight)?, outer, None)
        } else {
            // Its squares of outputs do not overlap, so each input pixel makes one of them.
            let is_plain = ["output_padding", "output_shape"]
                .iter()
                .all(|it| attribute(node, it).is_none_or(|it| it.ints.iter().all(|&it| it == 0)));
            (is_plain
                && groups == 1
                && rows == columns
                && window.stride == window.size
                && window.padding == [[0; 2]; 2])
                .then_some(())?;
            let single = Window { size: [1, 1], stride: [1, 1], ..window };
            let weight = |output, input, _| weights[(input * inner + output % inner) * taps + output / inner];
            (Convolution::new(single, [taps * inner, outer], false, weight)?, inner, Some(Layer::Spread(rows)))
        };
        if node.input.get(2).is_some_and(|it| !it.is_empty()) {
            convolution.add(&self.constant(node, 2)?.1);
        }
        let mut output = node.output[0].as_str();
        if let [(index, add)] = self.users(output)[..]
            && let ("Add", Some((shape, biases))) = (kind(add), self.constant(add, 1))
            && shape == [1, channels as i64, 1, 1]
        {
            convolution.add(&biases);
            self.taken.insert(index);
            output = &add.output[0];
        }
        if let Some((activation, nodes)) = self.activation(output) {
            (convolution.activation, output) = (activation, &self.nodes[nodes[nodes.len() - 1]].output[0]);
            self.taken.extend(nodes);
        }
        Some(([Layer::Convolve(convolution)].into_iter().chain(spread).collect(), output))
    }

    /// The activation that alone takes `name`, and its nodes.
    fn activation(&self, name: &str) -> Option<(Activation, Vec<usize>)> {
        let float = |node, name, default| attribute(node, name).and_then(|it| it.f).unwrap_or(default);
        match self.users(name)[..] {
            [(index, node)] => match kind(node) {
                "Relu" => Some(Activation::Relu),
                "Sigmoid" => Some(Activation::Sigmoid),
                "HardSigmoid" => Some(Activation::HardSigmoid(float(node, "alpha", 0.2), float(node, "beta", 0.5))),
                _ => None,
            }
            .map(|activation| (activation, vec![index])),
            // x * (erf(x / √2) + 1) * 0.5
            [first, (product, _)] => {
                let next = |(_, node): &(usize, &NodeProto)| {
                    <[_; 1]>::try_from(self.users(&node.output[0])).ok().map(|[only]| only)
                };
                let chain: Vec<_> = std::iter::successors(Some(first), next).take(5).collect();
                let wanted = [
                    ("Div", Some(std::f32::consts::SQRT_2)),
                    ("Erf", None),
                    ("Add", Some(1.0)),
                    ("Mul", None),
                    ("Mul", Some(0.5)),
                ];
                let fits = |(&(_, node), (name, value)): (&(usize, &NodeProto), (&str, Option<f32>))| {
                    let is_near = |value: f32| {
                        self.constant(node, 1)
                            .is_some_and(|(_, own)| matches!(own[..], [own] if (own - value).abs() < 1e-4))
                    };
                    kind(node) == name && value.is_none_or(is_near)
                };
                let is_gelu = chain.len() == 5 && chain[3].0 == product && chain.iter().zip(wanted).all(fits);
                is_gelu.then(|| (Activation::Gelu, chain.iter().map(|(index, _)| *index).collect()))
            }
            _ => None,
        }
    }
}
