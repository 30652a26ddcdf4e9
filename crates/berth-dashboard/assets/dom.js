// Pages describe elements, and this brings the document in line. It has no way to turn text into markup.

const SVG = new Set(["svg", "path"]);

/** @type {WeakMap<Node, Props>} */
const shown = new WeakMap();

/**
 * @param {string} name The element's, with any classes after dots.
 * @param {Props} props Its attributes. `key` tells it from its siblings as they move.
 * @param {Child[]} children
 * @returns {Tag}
 */
export function h(name, props = {}, ...children) {
  const [element, ...classes] = name.split(".");
  return { name: element, props: { ...props, class: [...classes, props.class ?? ""].join(" ").trim() || null }, children };
}

/**
 * What is absent becomes an empty text, so that its siblings keep their places.
 * @param {Child} child
 * @returns {(Tag | string)[]}
 */
function flatten(child) {
  if (Array.isArray(child)) return child.flatMap(flatten);
  if (child === null || child === undefined || child === false) return [""];
  return [typeof child === "object" ? child : String(child)];
}

/**
 * Elements are kept where they can be, and with them focus, selection and what has been typed.
 * @param {Element} parent
 * @param {Child} content
 */
export function render(parent, content) {
  const old = [...parent.childNodes];
  const keyed = new Map(old.map((node) => [shown.get(node)?.key, node]));
  const plain = old.filter((node) => shown.get(node)?.key === undefined);
  const nodes = flatten(content).map((child) => {
    const key = typeof child === "string" ? undefined : child.props.key;
    const candidate = key === undefined ? plain.shift() : keyed.get(key);
    keyed.delete(key);
    return update(candidate, child);
  });
  const kept = new Set(nodes);
  old.filter((node) => !kept.has(node)).forEach((node) => node.remove());
  let next = parent.firstChild;
  for (const node of nodes) {
    if (node === next) next = node.nextSibling;
    else parent.insertBefore(node, next);
  }
}

/**
 * @param {ChildNode | undefined} node
 * @param {Tag | string} child
 * @returns {ChildNode}
 */
function update(node, child) {
  if (typeof child === "string") {
    if (!(node instanceof Text)) return new Text(child);
    if (node.data !== child) node.data = child;
    return node;
  }
  const { name, props, children } = child;
  const create = () => (SVG.has(name) ? document.createElementNS("http://www.w3.org/2000/svg", name) : document.createElement(name));
  const element = (node instanceof HTMLElement || node instanceof SVGElement) && node.localName === name ? node : create();
  const before = shown.get(element) ?? {};
  for (const [attribute, value] of Object.entries({ ...before, ...props })) {
    if (attribute === "key" || props[attribute] === before[attribute]) continue;
    // The policy forbids the attribute, but not the object model.
    if (attribute === "style") element.style.cssText = String(props.style ?? "");
    else if ((props[attribute] ?? false) === false) element.removeAttribute(attribute);
    else element.setAttribute(attribute, value === true ? "" : String(value));
  }
  shown.set(element, props);
  render(element, children);
  // What someone has typed or is choosing stays, until the page itself gives the field another value.
  const [isNews, isIdle] = [props.value !== before.value, element !== document.activeElement];
  if ((element instanceof HTMLInputElement && isNews && isIdle) || (element instanceof HTMLSelectElement && (isNews || isIdle))) {
    element.value = String(props.value ?? "");
  }
  return element;
}
