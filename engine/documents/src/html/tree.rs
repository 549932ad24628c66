//! The tree that html5ever builds of a page. The crates that offer one bring a selector engine under a copyleft licence.

use std::borrow::Cow;
use std::cell::{Ref, RefCell};

use ego_tree::{NodeId, NodeRef, Tree};
use html5ever::tendril::StrTendril;
use html5ever::tree_builder::{ElementFlags, NodeOrText, QuirksMode, TreeSink};
use html5ever::{Attribute, QualName};

pub enum Node {
    Element(QualName, Vec<Attribute>),
    Text(StrTendril),
    /// The document, or a comment.
    Other,
}

#[derive(Clone, Copy)]
pub struct Element<'a> {
    pub node: NodeRef<'a, Node>,
    pub name: &'a str,
    attributes: &'a [Attribute],
}

impl<'a> Element<'a> {
    pub fn of(node: NodeRef<'a, Node>) -> Option<Self> {
        let Node::Element(name, attributes) = node.value() else { return None };
        Some(Self { node, name: &name.local, attributes })
    }

    pub fn attr(self, name: &str) -> Option<&'a str> {
        self.attributes.iter().find(|it| &*it.name.local == name).map(|it| &*it.value)
    }

    pub fn children(self) -> impl Iterator<Item = Self> {
        self.node.children().filter_map(Self::of)
    }

    /// The elements of this name inside it.
    pub fn all(self, name: &'static str) -> impl Iterator<Item = Self> {
        self.node.descendants().filter_map(Self::of).filter(move |it| it.name == name)
    }

    pub fn texts(self) -> impl Iterator<Item = &'a str> {
        self.node.descendants().filter_map(|it| if let Node::Text(text) = it.value() { Some(&**text) } else { None })
    }
}

pub struct Builder(RefCell<Tree<Node>>);

impl Default for Builder {
    fn default() -> Self {
        Self(Tree::new(Node::Other).into())
    }
}

impl Builder {
    fn add(&self, node: Node) -> NodeId {
        self.0.borrow_mut().orphan(node).id()
    }

    fn look<T>(&self, id: NodeId, look: impl FnOnce(NodeRef<Node>) -> Option<T>) -> Option<T> {
        self.0.borrow().get(id).and_then(look)
    }

    fn change(&self, id: NodeId, change: impl FnOnce(ego_tree::NodeMut<Node>)) {
        self.0.borrow_mut().get_mut(id).map(change);
    }

    /// The node to insert after `previous`, unless it is text that has been added to that.
    fn joined(&self, previous: Option<NodeId>, new: NodeOrText<NodeId>) -> Option<NodeId> {
        let text = match new {
            NodeOrText::AppendNode(id) => return Some(id),
            NodeOrText::AppendText(text) => text,
        };
        if let Some(id) = previous
            && let Some(mut node) = self.0.borrow_mut().get_mut(id)
            && let Node::Text(earlier) = node.value()
        {
            earlier.push_tendril(&text);
            return None;
        }
        Some(self.add(Node::Text(text)))
    }
}

impl TreeSink for Builder {
    type Handle = NodeId;
    type Output = Tree<Node>;
    type ElemName<'a> = Ref<'a, QualName>;

    fn finish(self) -> Tree<Node> {
        self.0.into_inner()
    }

    fn get_document(&self) -> NodeId {
        self.0.borrow().root().id()
    }

    fn elem_name<'a>(&'a self, target: &NodeId) -> Ref<'a, QualName> {
        Ref::map(self.0.borrow(), |tree| match tree.get(*target).map(|it| it.value()) {
            Some(Node::Element(name, _)) => name,
            _ => unreachable!("the parser asks only for the names of elements"),
        })
    }

    fn create_element(&self, name: QualName, attributes: Vec<Attribute>, _: ElementFlags) -> NodeId {
        self.add(Node::Element(name, attributes))
    }

    fn create_comment(&self, _: StrTendril) -> NodeId {
        self.add(Node::Other)
    }

    fn create_pi(&self, _: StrTendril, _: StrTendril) -> NodeId {
        self.add(Node::Other)
    }

    fn append(&self, parent: &NodeId, child: NodeOrText<NodeId>) {
        if let Some(child) = self.joined(self.look(*parent, |it| Some(it.last_child()?.id())), child) {
            self.change(*parent, |mut it| _ = it.append_id(child));
        }
    }

    fn append_before_sibling(&self, sibling: &NodeId, new: NodeOrText<NodeId>) {
        if let Some(new) = self.joined(self.look(*sibling, |it| Some(it.prev_sibling()?.id())), new) {
            self.remove_from_parent(&new);
            self.change(*sibling, |mut it| _ = it.insert_id_before(new));
        }
    }

    fn append_based_on_parent_node(&self, element: &NodeId, previous: &NodeId, child: NodeOrText<NodeId>) {
        match self.look(*element, |it| it.parent().map(drop)) {
            Some(()) => self.append_before_sibling(element, child),
            None => self.append(previous, child),
        }
    }

    fn remove_from_parent(&self, target: &NodeId) {
        self.change(*target, |mut it| it.detach());
    }

    fn reparent_children(&self, node: &NodeId, parent: &NodeId) {
        while let Some(child) = self.look(*node, |it| Some(it.first_child()?.id())) {
            self.change(*parent, |mut it| _ = it.append_id(child));
        }
    }

    fn same_node(&self, a: &NodeId, b: &NodeId) -> bool {
        a == b
    }

    /// A template is never shown, so it may hold its contents itself.
    fn get_template_contents(&self, template: &NodeId) -> NodeId {
        *template
    }

    // Only `html` and `body` get further attributes, and theirs are not read.
    fn add_attrs_if_missing(&self, _: &NodeId, _: Vec<Attribute>) {}
    fn append_doctype_to_document(&self, _: StrTendril, _: StrTendril, _: StrTendril) {}
    fn parse_error(&self, _: Cow<'static, str>) {}
    fn set_quirks_mode(&self, _: QuirksMode) {}
}
