//! Reads a header, trusting none of its lengths.

use std::{
    collections::{BTreeMap, HashMap},
    io::{self, BufRead, BufReader, Read},
    sync::Arc,
};

use qwen_run_kernels::TensorType;
use serde_json::{Map, Value};

use super::{
    DEFAULT_ALIGNMENT, MAGIC, Metadata, OpenFile,
    metadata::Array,
    types::{ValueType, tensor_type},
};
use crate::{Error, Result, error::quoted};

/// Qwen3's header is 6 MB, with some 30 entries and at most 707 tensors.
const MAX_HEADER_BYTES: u64 = 64 << 20;
const MAX_COUNT: u64 = 1 << 16;

/// An entry of the tensor table.
#[derive(Clone, Debug)]
pub(crate) struct Tensor {
    pub kind: TensorType,
    /// Outermost first, the reverse of the file's order.
    pub shape: Vec<usize>,
    pub file: Arc<OpenFile>,
    /// From the start of the file.
    pub offset: u64,
    pub bytes: u64,
}

/// All of a file but the tensors' data, which is known to lie within it, with no overlap.
#[derive(Debug)]
pub(crate) struct Header {
    pub metadata: Metadata,
    pub tensors: BTreeMap<String, Tensor>,
    /// The file and the size of its header; for a [split](super::split) model, those of each part.
    pub files: Vec<(Arc<OpenFile>, u64)>,
}

impl Header {
    /// Reads the header. `accept` sees the metadata first, so that a model of another kind is refused as that, and
    /// not for some detail of its tensors.
    pub fn read(file: &Arc<OpenFile>, accept: impl Fn(&Metadata) -> Result<()>) -> Result<Self> {
        check_magic(file)?;
        let stream = BufReader::with_capacity(1 << 16, file.reader(MAGIC.len() as u64));
        let mut parser = Parser { file, stream, position: MAGIC.len() as u64 };
        parser.version()?;
        let (tensor_count, entry_count) = (parser.count("tensors")?, parser.count("metadata entries")?);
        let metadata = parser.metadata(entry_count)?;
        accept(&metadata)?;

        let mut tensors = BTreeMap::new();
        for _ in 0..tensor_count {
            let name = parser.string()?;
            if tensors.insert(name.clone(), parser.tensor(&name)?).is_some() {
                return Err(parser.damaged(format!("it has two tensors named {}", quoted(&name))));
            }
        }
        let alignment = metadata.count("general.alignment")?.map_or(DEFAULT_ALIGNMENT, |bytes| bytes as u64);
        parser.place(&mut tensors, alignment)?;
        Ok(Self { metadata, tensors, files: vec![(file.clone(), parser.position)] })
    }
}

/// Says what a file is when it is not GGUF, for the mistakes that people make.
fn check_magic(file: &OpenFile) -> Result<()> {
    let start = file.bytes(0, file.size.min(256) as usize)?;
    let text = start.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&start).trim_ascii_start();
    let fault = match start.as_slice() {
        _ if start.starts_with(&MAGIC) => return Ok(()),
        [] => "it is empty; download the model again",
        _ if text.starts_with(b"<") => "it is an HTML page, not a GGUF model; download the file itself, not its page",
        _ if text.starts_with(b"version https://git-lfs") => "it is a Git LFS pointer, not a model; run `git lfs pull`",
        [_, _, _, _, 0, 0, 0, 0, b'{', ..] => "it is a safetensors file, not GGUF; name the folder that holds it",
        _ => "it is not a GGUF file; name a .gguf model or a Hugging Face folder",
    };
    Err(Error::file(&file.path, fault))
}

struct Parser<'a, R> {
    file: &'a Arc<OpenFile>,
    stream: BufReader<R>,
    position: u64,
}

impl<R: Read> Parser<'_, R> {
    fn version(&mut self) -> Result<()> {
        let fault = match self.u32()? {
            2 | 3 => return Ok(()),
            version if matches!(version.swap_bytes(), 2 | 3) => "it is big-endian; get a little-endian file".into(),
            version => format!("it is GGUF version {version}; get a file of version 2 or 3"),
        };
        Err(Error::file(&self.file.path, fault))
    }

    fn count(&mut self, what: &str) -> Result<u64> {
        match self.u64()? {
            count @ ..=MAX_COUNT => Ok(count),
            count => Err(self.damaged(format!("it claims {count} {what}, and the limit is {MAX_COUNT}"))),
        }
    }

    fn metadata(&mut self, count: u64) -> Result<Metadata> {
        let (mut scalars, mut arrays) = (Map::new(), HashMap::new());
        for _ in 0..count {
            let key = self.string()?;
            if scalars.contains_key(&key) || arrays.contains_key(&key) {
                return Err(self.damaged(format!("its metadata has {} twice", quoted(&key))));
            }
            let value = match self.value_type()? {
                ValueType::U8 => u8::from_le_bytes(self.take()?).into(),
                ValueType::I8 => i8::from_le_bytes(self.take()?).into(),
                ValueType::U16 => u16::from_le_bytes(self.take()?).into(),
                ValueType::I16 => i16::from_le_bytes(self.take()?).into(),
                ValueType::U32 => self.u32()?.into(),
                ValueType::I32 => i32::from_le_bytes(self.take()?).into(),
                ValueType::U64 => self.u64()?.into(),
                ValueType::I64 => i64::from_le_bytes(self.take()?).into(),
                // Through the shortest decimal, so that 1e-6 is not shown as 9.999999974752427e-7.
                ValueType::F32 => f32::from_le_bytes(self.take()?).to_string().parse::<f64>().ok().into(),
                ValueType::F64 => f64::from_le_bytes(self.take()?).into(),
                ValueType::Bool => Value::Bool(self.take()? != [0]),
                ValueType::String => self.string()?.into(),
                ValueType::Array => {
                    arrays.insert(key, self.array()?);
                    continue;
                }
            };
            scalars.insert(key, value);
        }
        Ok(Metadata { file: self.file.clone(), scalars, arrays })
    }

    fn array(&mut self) -> Result<Array> {
        let (item, len) = (self.value_type()?, self.u64()?);
        let start = self.position;
        match (item, item.size()) {
            (_, Some(size)) => self.skip(len.saturating_mul(size))?,
            (ValueType::String, _) => (0..len).try_for_each(|_| self.u64().and_then(|len| self.skip(len)))?,
            _ => return Err(self.damaged("its metadata has a list of lists".into())),
        }
        Ok(Array { item, bytes: start..self.position })
    }

    fn value_type(&mut self) -> Result<ValueType> {
        let code = self.u32()?;
        ValueType::from_code(code)
            .ok_or_else(|| self.damaged(format!("its metadata has the unknown value type {code}")))
    }

    /// The rest of a table entry. The offset is still relative to the start of the data.
    fn tensor(&mut self, name: &str) -> Result<Tensor> {
        let rank = self.u32()?;
        if !(1..=4).contains(&rank) {
            return Err(self.damaged(format!("tensor {} has {rank} dimensions", quoted(name))));
        }
        let sizes = (0..rank).map(|_| self.u64()).collect::<Result<Vec<_>>>()?;
        let kind = tensor_type(self.u32()?).map_err(|kind| {
            let fault = format!("tensor {} has the unsupported type {kind}; use a Q4_K_M or Q8_0 file", quoted(name));
            Error::file(&self.file.path, fault)
        })?;
        let block = kind.block_size() as u64;
        let bytes = (sizes.iter().try_fold(1u64, |product, &size| product.checked_mul(size)))
            .filter(|&values| values > 0 && sizes[0].is_multiple_of(block))
            .and_then(|values| (values / block).checked_mul(kind.type_size() as u64))
            .ok_or_else(|| self.damaged(format!("tensor {} has the impossible shape {sizes:?}", quoted(name))))?;
        let shape = sizes.iter().rev().map(|&size| size as usize).collect();
        Ok(Tensor { kind, shape, file: self.file.clone(), offset: self.u64()?, bytes })
    }

    /// Makes the offsets absolute, and checks that each tensor has a part of the file to itself.
    fn place(&self, tensors: &mut BTreeMap<String, Tensor>, alignment: u64) -> Result<()> {
        let data = self.position.next_multiple_of(alignment);
        let mut in_order: Vec<_> = tensors.iter_mut().collect();
        in_order.sort_by_key(|(_, tensor)| tensor.offset);
        let mut end = 0;
        for (name, tensor) in in_order {
            if tensor.offset < end || !tensor.offset.is_multiple_of(alignment) {
                return Err(self.damaged(format!("tensor {} is misplaced", quoted(name))));
            }
            end = tensor.offset.saturating_add(tensor.bytes);
            tensor.offset = tensor.offset.saturating_add(data);
        }
        match end.saturating_add(data) {
            needed if end > 0 && needed > self.file.size => Err(self.truncated(needed)),
            _ => Ok(()),
        }
    }

    fn string(&mut self) -> Result<String> {
        let len = self.u64()?;
        self.advance(len)?;
        let mut bytes = vec![0; len as usize];
        self.stream.read_exact(&mut bytes).map_err(Error::io("read", &self.file.path))?;
        String::from_utf8(bytes).map_err(|_| self.damaged("its header has text that is not UTF-8".into()))
    }

    fn u32(&mut self) -> Result<u32> {
        self.take().map(u32::from_le_bytes)
    }

    fn u64(&mut self) -> Result<u64> {
        self.take().map(u64::from_le_bytes)
    }

    fn take<const N: usize>(&mut self) -> Result<[u8; N]> {
        self.advance(N as u64)?;
        let mut bytes = [0; N];
        self.stream.read_exact(&mut bytes).map_err(Error::io("read", &self.file.path))?;
        Ok(bytes)
    }

    fn skip(&mut self, len: u64) -> Result<()> {
        self.advance(len)?;
        if len as usize <= self.stream.buffer().len() {
            self.stream.consume(len as usize);
            return Ok(());
        }
        let skipped = io::copy(&mut self.stream.by_ref().take(len), &mut io::sink());
        skipped.map(drop).map_err(Error::io("read", &self.file.path))
    }

    /// Accounts for `len` bytes before they are read or room is made for them.
    fn advance(&mut self, len: u64) -> Result<()> {
        self.position = self.position.saturating_add(len);
        match self.position {
            end if end > MAX_HEADER_BYTES => {
                Err(self.damaged(format!("its header claims more than {} MiB", MAX_HEADER_BYTES >> 20)))
            }
            end if end > self.file.size => Err(self.truncated(end)),
            _ => Ok(()),
        }
    }

    fn truncated(&self, needed: u64) -> Error {
        let size = self.file.size;
        let fault = format!("it is truncated, with {size} bytes where at least {needed} are needed; download it again");
        Error::file(&self.file.path, fault)
    }

    fn damaged(&self, fault: String) -> Error {
        Error::file(&self.file.path, format!("{fault}; the file is damaged, so get it again"))
    }
}
